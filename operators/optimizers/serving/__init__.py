"""What is served of a dense fit: fresh predictions, a race, and a start from a parent."""
