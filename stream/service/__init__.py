"""`serve`: counts each event of a topic once, through crashes, on any number of workers.

One transaction holds a worker's states, its output records and the group's offsets. After a
rebalance or a failed commit, a worker goes on from the offsets in the snapshots. The group's own
serve tools that watch the lag, and let Kafka refuse a worker that has lost its partitions.
"""
