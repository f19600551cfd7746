# The guard is served, with no replicas.
use: [guard]
