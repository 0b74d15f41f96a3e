"""Making the small MP4 files that shards hold, by encoding or by copying, and reading frames from them."""
