"""Arrays and maps that are spread over ranks, and the exchanges that reach them."""
