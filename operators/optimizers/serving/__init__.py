"""What makes a fit good to serve: fresh predictions, a race, a parent and prediction intervals."""
