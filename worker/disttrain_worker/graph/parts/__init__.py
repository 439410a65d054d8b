"""The parts of a graph as files: writing them, and mapping them back into memory."""
