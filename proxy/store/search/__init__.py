"""Search across sessions. `words` says what a word is, `index` keeps the index, and `finding` asks it.

The index holds short hashes of words, and never the words, which also makes it the same for every script. A hash stands
for many words, so each message that the index offers is checked against the query.

An erased message's hashes stay in the index's files until `index.purging` or PostgreSQL's vacuum has run. Until then,
whoever has those files can test a guess at a word.
"""
