"""Files on disk: the table reader, the results folder and the state folder."""
