# A template: each labelled set gets this protocol under the set's name.
name: transcripts/NAME
description: Your own labels, on replayed conversations.
fit: {outcome: label}
