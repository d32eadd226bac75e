"""What the two Slicer modules share. Nothing here imports torch: the engine runs in a child process.

With Qt:     panel -> resultpanel -> logic -> dependencies, layouts; parameters; samples; selftest
Without Qt:  phases -> registration, analysis, review -> placement -> results -> transforms, labels -> frames, images;
             client; views; colors; summary; nodes; i18n
"""
