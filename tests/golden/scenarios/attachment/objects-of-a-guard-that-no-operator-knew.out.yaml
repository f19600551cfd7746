xds:
  team/gone:
    endpoints: []
    routes: ['httproute/team/chat/rule/(?:\d+)/match/-?\d+/.*']
    enforce: false
