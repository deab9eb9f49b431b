"""Results that span samples."""
