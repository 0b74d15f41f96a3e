"""Finding which of a recorder's files follow each other, so that they can be read as one recording."""
