"""Audio fields: sound files, the references to them that the cache holds, and features."""
