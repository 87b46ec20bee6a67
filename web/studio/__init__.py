"""What the browser editor needs from the server, beyond the two APIs."""
