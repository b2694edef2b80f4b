"""What the checks show about a change. It takes trees and settings, returns findings, and knows of no run's state."""
