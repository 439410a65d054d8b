"""Reads each rank's slice of a graph, from tables or from the files that DGL writes."""
