"""The preprocessing of a gb.OnDiskDataset, in place of stock's, which checks little and can overwrite its sources.

`metadata` and `arrays` read the user's files, `graph` builds the graph, `folder` writes the result, and `earlier`
mends what stock's preprocessing wrote.
"""
