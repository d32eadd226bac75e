"""What the two Slicer modules share. Nothing here imports torch: the engine runs in a child process.

Imports point one way: application -> jobs -> scene.
"""
