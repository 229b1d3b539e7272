"""Pure values and rules. Nothing here opens a connection or imports a driver."""
