# Generated robot motion: needs no files.
name: demo
