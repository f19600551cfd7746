# The guard has no address until the slice is taken.
steps:
- use: [llama, guard]
  refuse: {EndpointSlice: denied by a policy}
- seconds: 5
