"""What a worker does with a request, whichever protocol it came by."""
