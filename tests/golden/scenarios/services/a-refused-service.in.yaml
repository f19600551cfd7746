# No slice is written for a Service that is not there.
use: [llama, guard]
refuse: {Service: exceeded quota}
