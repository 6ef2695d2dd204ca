"""Eight small games whose states are tables of entities, and which can branch.

A game is a `World`, so it is a benchmark as it stands. Its flat state holds, for each entity, a
position in [0, 1], an alive flag, a velocity if it moves, and at most one field of its own. Globals
such as the score come last. Nothing is hidden and nothing is random after the first frame, so the
flat state and the action decide the next state.

    game = load_game("pong")                    # games.py; `scenario="return"` gives a probe
    episodes = play(game, 64, split="train")    # episodes.py: whole episodes, as arrays
    table = entity_table(game.task.layout)      # core/entities.py: works on any layout
    table.names, table.type_ids, table.mutable  # [E] each
    rows = table.rows(episodes.states)          # positions, velocities, alive, own, globals
    table.states(rows)                          # and back
    game.scenarios                              # set starts with fixed actions

`entities.py` has the mechanics that the games share, and `game.py` makes a world of their rules.
"""
