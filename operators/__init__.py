"""Mathematics on arrays. Nothing here knows of files, Kafka, HTTP or TOML."""
