# Goes at the top of a model folder. Every key is optional.

# TorchServe's own keys.
minWorkers: 1
maxWorkers: 1
batchSize: 8 # each request in a batch keeps its own formats, status and error
maxBatchDelay: 5 # milliseconds that a request waits for its batch to fill
responseTimeout: 60 # seconds

# mimeserve's settings go under this key.
handler: {}
