"""What one reading may cost."""

TIMEOUT_S = 10.0
MOST_BYTES = 8 * 2**20
