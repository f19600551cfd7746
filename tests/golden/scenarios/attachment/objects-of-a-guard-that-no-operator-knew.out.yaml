attached: [EnvoyExtensionPolicy in team on chat]
xds:
  team/gone:
    endpoints: []
    routes: ['httproute/team/chat/rule/(?:\d+)/match/-?\d+/.*']
    passed: ['httproute/team/chat/rule/(?:\d+)/match/-?\d+/.*']
    enforce: false
