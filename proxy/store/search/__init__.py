"""Search across sessions. `words` says what a word is, `index` keeps the index, and `finding` asks it.

The index holds short hashes of words, and never the words. Neither database takes a word out of its index files when
the row is deleted, so that is how erased text stays erased. It also makes the index the same for every script. A hash
stands for many words, so each message that the index offers is checked against the query.
"""
