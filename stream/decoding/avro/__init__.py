"""Avro's binary encoding.

The libraries either build every value in Python, which is slower than JSON, or trust a message's
lengths. So a compiled scan checks each record and notes where the wanted values lie, and NumPy
then reads those a column at a time.
"""
