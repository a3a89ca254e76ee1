"""What the papers lack, each in a file. `assembly` hands a model those that are switched on."""
