"""The scratch project and the scripted agent of `hctl demo`."""
