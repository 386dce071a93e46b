"""`mimeserve replay`: sends recorded requests again, and says how the replies differ."""
