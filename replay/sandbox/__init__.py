"""Has the Linux kernel keep a replayed program from changing files and from using the network.

It guards against what your own program does in its ordinary course. It is not meant to hold hostile code.
"""
