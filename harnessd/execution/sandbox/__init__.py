"""What a confined child gets, whichever back end confines it.

A child asks for an `Access`. `planning.plan` turns that into one `SandboxPolicy`: paths to read, to write and to hide,
and hosts to reach. A back end in adapters/runtimes then compiles that policy, and says what of it it cannot enforce.

No path is ever moved, since Landlock and Seatbelt can only allow or deny one. So a child's HOME names a private folder,
in which links lead to those parts of the user's home that it may use.
"""
