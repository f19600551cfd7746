# With no rival, a guard gets requests whatever model they name.
use: [llama, guard]
