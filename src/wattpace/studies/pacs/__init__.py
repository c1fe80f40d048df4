"""The evaluation of the PACS thesis: its Figures 5.1 to 5.8, and its claims."""
