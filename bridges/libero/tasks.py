"""The five tasks: their LIBERO scenes, state layouts, dense rewards and reworded instructions."""

from dataclasses import dataclass

from wamprobe_jax.core.errors import unknown_name
from wamprobe_jax.core.layout import ActionSpec, Field, Layout, Role
from wamprobe_jax.core.task import Contact, Criterion, Kinematics, Task

# Distances count a radian as this many metres: the arc at about an object's radius.
METRES_PER_RADIAN = 0.05
# Where the fingers take the bowl's rim, from the bowl's origin.
BOWL_RIM = (0.0, 0.044, 0.03)
# The centre of LIBERO's `stove_front_region`.
STOVE_FRONT = (-0.05, 0.21)

ACTION = ActionSpec(
    name="libero-osc-pose",
    axes=("x", "y", "z", "rx", "ry", "rz", "gripper"),
    low=(-1.0,) * 7,
    high=(1.0,) * 7,
    gripper_axes=(6,),
    no_op=("0",) * 6 + ("grip_command",),
)
KINEMATICS = Kinematics("effector", (0, 1, 2), gain=0.012, max_speed=0.025, max_acceleration=0.02)
COLOURS = ("srgb", "linear")
"""How textures are read: as MuJoCo 3.3.7 does, or brighter, as 3.3.2 did."""


def check_colours(colours: str | None) -> None:
    """Refuse a kind of colours that LIBERO is not rendered in. None stands for the default."""
    if colours not in (None, *COLOURS):
        raise unknown_name("kind of colours", colours, COLOURS)


@dataclass(frozen=True)
class SceneSpec:
    """A LIBERO problem, and which of its parts to observe, as pairs of (our name, LIBERO's).

    `objects` are the bodies that the task moves, `hinges` the joints that it turns, `fixtures`
    the bodies that cannot move, and `others` the remaining loose bodies.
    """

    suite: str
    problem: str
    objects: tuple[tuple[str, str], ...] = ()
    hinges: tuple[tuple[str, str], ...] = ()
    fixtures: tuple[tuple[str, str], ...] = ()
    others: tuple[tuple[str, str], ...] = ()
    colours: str = COLOURS[0]


@dataclass(frozen=True)
class LiberoTask:
    """A task with its scene.

    `rewordings` are model-written paraphrases, for the `ood_language` split.
    """

    scene: SceneSpec
    task: Task
    rewordings: tuple[str, ...]


def layout_of(scene: SceneSpec) -> Layout:
    """The robot, the scene's observed parts, and two flags that LIBERO itself computes."""

    def rotation(name: str, role: Role) -> Field:
        return Field(f"{name}_rotation", 4, role, "quaternion", "rad", METRES_PER_RADIAN)

    fields = [
        Field("effector", 3, "effector"),
        rotation("effector", "effector"),
        Field("fingers", 2, "gripper"),
        Field("joints", 7, "joint", "angle", "rad", scale=0.0),
        Field("grip_command", 1, "gripper", "flag", "1"),
    ]
    for name, _ in scene.objects:
        fields += [Field(name, 3, "object"), rotation(name, "object")]
    fields += [Field(n, 1, "object", "angle", "rad", METRES_PER_RADIAN) for n, _ in scene.hinges]
    fields += [Field(name, 3, "setting") for name, _ in scene.fixtures]
    fields += [Field(name, 3, "background") for name, _ in scene.others]
    fields += [Field(name, 1, "other", "flag", "1") for name in ("touching", "libero_success")]
    return Layout(tuple(fields), ACTION)


def _numbered(*names: str) -> tuple[tuple[str, str], ...]:
    return tuple((name, f"{name}_1") for name in names)


def _carry_cost(item: str, target: str, rest: float, clearance: float) -> str:
    """How far an item is from its target across, plus how far from the height it should have.

    That height is `rest` above the target when over it, and up to `clearance` more on the way.
    """
    across = f"distance({item}.xy, {target}.xy)"
    return f"({across} + abs({item}.z - {target}.z - {rest} - min(2 * {across}, {clearance})))"


def _in_basket(item: str) -> str:
    """LIBERO's `contain_region`, for an upright basket."""
    sides = " and ".join(f"abs({item}.{axis} - basket.{axis}) < 0.061" for axis in "xy")
    return f"({sides} and {item}.z - basket.z < 0.1414)"


def _contact(item: str, radius: float, top: float, grip_width: float | None) -> Contact:
    """The fingertips against an upright cylinder around the item: only a proxy for its shape."""
    gap = f"max(distance(effector.xy, {item}.xy) - {radius}, effector.z - {item}.z - {top})"
    grip = None if grip_width is None else f"fingers[0] - fingers[1] < {grip_width}"
    return Contact(item, "effector", gap, margin=0.01, grip=grip)


def _task(
    name: str,
    scene: SceneSpec,
    *,
    reward: str,
    success: str,
    wordings: tuple[str, ...],
    contacts: tuple[Contact, ...] = (),
) -> LiberoTask:
    task = Task(
        name=name,
        layout=layout_of(scene),
        reward=reward,
        # LIBERO ends an episode at its first success.
        success=Criterion(f"{name}-goal", success, when="any"),
        instruction=wordings[0],
        control_rate=20.0,
        kinematics=KINEMATICS,
        contacts=contacts,
    )
    return LiberoTask(scene, task, wordings[1:])


_TASKS = (
    _task(
        "turn-on-stove",
        SceneSpec(
            "libero_goal",
            "turn_on_the_stove",
            hinges=(("knob_angle", "flat_stove_1_button"),),
            fixtures=(("stove", "flat_stove_1"),),
            others=(("bowl", "akita_black_bowl_1"), *_numbered("cream_cheese", "wine_bottle")),
        ),
        reward="0.3 * min(knob_angle - 0.7, 0) - distance(effector, stove + [0, 0, 0.03])",
        success="knob_angle >= 0.5",
        wordings=(
            "turn on the stove",
            "switch the burner on",
            "twist the knob so that the cooker lights",
            "get the hob going",
        ),
    ),
    _task(
        "push-plate",
        SceneSpec(
            "libero_goal",
            "push_the_plate_to_the_front_of_the_stove",
            objects=_numbered("plate"),
            others=(("bowl", "akita_black_bowl_1"), *_numbered("cream_cheese", "wine_bottle")),
        ),
        reward=f"-distance(plate.xy, {list(STOVE_FRONT)}) - 0.5 * distance(effector, plate)",
        success=(
            f"abs(plate.x - {STOVE_FRONT[0]}) < 0.04 and abs(plate.y - {STOVE_FRONT[1]}) < 0.04"
        ),
        contacts=(_contact("plate", 0.07, 0.012, None),),
        wordings=(
            "push the plate to the front of the stove",
            "slide the dish until it sits before the cooker",
            "without lifting it, move the plate in front of the burner",
            "nudge the plate over to the spot just ahead of the hob",
        ),
    ),
    _task(
        "soup-in-basket",
        SceneSpec(
            "libero_object",
            "pick_up_the_alphabet_soup_and_place_it_in_the_basket",
            objects=(("soup", "alphabet_soup_1"), *_numbered("basket")),
            others=_numbered("salad_dressing", "cream_cheese", "milk", "tomato_sauce", "butter"),
        ),
        reward=f"-{_carry_cost('soup', 'basket', 0.06, 0.16)} - 0.5 * distance(effector, soup)",
        success=_in_basket("soup"),
        contacts=(_contact("soup", 0.035, 0.03, 0.072),),
        wordings=(
            "pick up the alphabet soup and place it in the basket",
            "the can of alphabet soup belongs in the basket",
            "grab the tin of letter soup and drop it into the hamper",
            "move the alphabet soup into the wicker container",
        ),
    ),
    _task(
        "bowl-on-plate",
        SceneSpec(
            "libero_spatial",
            "pick_up_the_black_bowl_between_the_plate_and_the_ramekin_and_place_it_on_the_plate",
            objects=(("bowl", "akita_black_bowl_1"), *_numbered("plate")),
            others=(
                ("other_bowl", "akita_black_bowl_2"),
                ("ramekin", "glazed_rim_porcelain_ramekin_1"),
                *_numbered("cookies"),
            ),
        ),
        reward=(
            f"-{_carry_cost('bowl', 'plate', 0.005, 0.06)}"
            f" - 0.5 * distance(effector, bowl + {list(BOWL_RIM)})"
        ),
        success="distance(bowl.xy, plate.xy) < 0.03 and abs(bowl.z - plate.z - 0.005) < 0.004",
        contacts=(_contact("bowl", 0.06, 0.045, 0.03),),
        wordings=(
            "pick up the black bowl between the plate and the ramekin and place it on the plate",
            "set the dark bowl that lies between the ramekin and the dish onto the dish",
            "the black bowl flanked by the plate and the ramekin goes on top of the plate",
            "lift the black bowl with the ramekin and plate on either side, and plate it",
        ),
    ),
    _task(
        "two-in-basket",
        SceneSpec(
            "libero_10",
            "LIVING_ROOM_SCENE2_put_both_the_cream_cheese_box_and_the_butter_in_the_basket",
            objects=_numbered("cream_cheese", "butter", "basket"),
            others=_numbered("alphabet_soup", "tomato_sauce", "ketchup", "orange_juice", "milk"),
        ),
        # The bonus outweighs the new reach to the butter, so that finishing a stage never costs.
        reward=(
            f"-{_carry_cost('cream_cheese', 'basket', 0.03, 0.2)}"
            f" - {_carry_cost('butter', 'basket', 0.03, 0.2)}"
            f" + where({_in_basket('cream_cheese')}, 0.2 - 0.5 * distance(effector, butter),"
            " -0.5 * distance(effector, cream_cheese))"
        ),
        success=f"{_in_basket('cream_cheese')} and {_in_basket('butter')}",
        contacts=(
            _contact("cream_cheese", 0.04, 0.005, 0.055),
            _contact("butter", 0.04, 0.005, 0.055),
        ),
        wordings=(
            "put both the cream cheese box and the butter in the basket",
            "the cream cheese and the butter both go into the basket",
            "load the hamper with the box of soft cheese and the pack of butter",
            "move two things to the wicker container: the cream cheese and the butter",
        ),
    ),
)
TASKS = {entry.task.name: entry for entry in _TASKS}
