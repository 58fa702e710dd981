# PG=15..19 picks a private server of that version; the default is the one that apt offers. PG_CONFIG picks a private
# copy of that server, except that `install` uses the server itself. `portable` needs no server and no compiler.

.PHONY: run test lint soak bench install package portable

run test lint soak bench install package portable:
	@scripts/$@.sh $(ARGS)
