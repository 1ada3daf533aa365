"""One module for each kind of action, sent to a node when it first needs it.

A hook has `run(context, args)`, which raises `Failure` or returns. It sets `context.changed`
before it changes anything, so that the debt of a watcher is recorded even if it fails halfway.
If its action has a dry run and `context.dry` is set, it changes nothing, and raises `Failure` to
tell how the node differs. A hook that carries on after the node restarts also has
`resume(context, note)`. The modules here that a hook imports are sent along with it.
"""
