"""What several readers share: lines of text, Arrow's tables, tar archives and binary records."""
