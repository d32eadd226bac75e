"""What the two Slicer modules share. Nothing here imports torch: the engine runs in a child process.

With Qt:     panel -> logic -> dependencies; parameters; selftest
Without Qt:  registration -> client, images, frames, transforms, results; views; colors; summary; nodes; i18n
"""
