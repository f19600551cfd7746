"""A second opinion on live answers: a peer works out how likely each token of a finished answer was."""
