"""Drawing, from frames and arrays. Most modules here load matplotlib: import them when used."""
