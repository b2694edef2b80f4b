"""Syntax trees of users' code, in Python, JavaScript, TypeScript, Go and Rust. It is given text, and does no I/O."""
