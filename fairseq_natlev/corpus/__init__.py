"""The commands that make and change data folders."""
