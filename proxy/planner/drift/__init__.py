"""Following a conversation whose client does more than append to its history.

replies    what finds an earlier turn once the chain of links does not
alignment  where each message stood in that turn's history
typed      what a person typed, in the form that is compared
matching   which turn it is, and what has changed since
gaps       the messages that the client has dropped
moving     whether the checkpoint outlives the change
"""
