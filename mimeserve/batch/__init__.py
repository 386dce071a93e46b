"""`mimeserve batch`: scoring files a piece at a time, through the pipeline that a server would use."""
