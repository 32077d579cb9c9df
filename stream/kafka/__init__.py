"""Reads from and writes to Apache Kafka."""
