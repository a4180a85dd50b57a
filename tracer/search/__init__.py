"""What a search means, whatever database runs it: the words of a text, the text of a conversation, and the hits."""
