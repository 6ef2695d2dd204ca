"""A live LIBERO scene as MJCF that needs no asset files. It runs only in LIBERO's environment."""

from typing import Any
from xml.etree import ElementTree

import numpy as np


def _numbers(values: Any) -> str:
    return " ".join(map(repr, np.ravel(values).tolist()))


def _hull(model: Any, mesh: int) -> np.ndarray:
    """The vertices of a mesh's convex hull, which is all that MuJoCo collides."""
    start, graph = model.mesh_vertadr[mesh], model.mesh_graph[model.mesh_graphadr[mesh] :]
    count = graph[0]
    return model.mesh_vert[start + graph[2 + count : 2 + 2 * count]]


def _physics_xml(env: Any) -> str:
    """Collision shapes alone, with the compiled model's poses and inertias written out.

    The inertias must be explicit, because MuJoCo derives some of them from the visual meshes.
    """
    model = env.sim.model._model
    root = ElementTree.fromstring(env.model.get_xml())
    assets = root.find("asset")
    assert assets is not None
    assets.clear()
    # MuJoCo numbers bodies in document order, and geoms body by body.
    for index, body in enumerate([*root.iter("worldbody"), *root.iter("body")]):
        for number, geom in enumerate(body.findall("geom"), model.body_geomadr[index]):
            geom.attrib.pop("material", None)
            if not (model.geom_contype[number] or model.geom_conaffinity[number]):
                body.remove(geom)
            elif geom.get("type") == "mesh":
                name, vertices = f"hull{number}", _hull(model, model.geom_dataid[number])
                ElementTree.SubElement(assets, "mesh", name=name, vertex=_numbers(vertices))
                geom.set("mesh", name)
                _place(geom, model.geom_pos[number], model.geom_quat[number])
        for tag in ("inertial", "light", "camera"):
            for child in body.findall(tag):
                body.remove(child)
        for site in body.findall("site"):
            site.attrib.pop("material", None)
        if index:
            _place(body, model.body_pos[index], model.body_quat[index])
            mass, inertia = _numbers(model.body_mass[index]), _numbers(model.body_inertia[index])
            inertial = ElementTree.SubElement(body, "inertial", mass=mass, diaginertia=inertia)
            _place(inertial, model.body_ipos[index], model.body_iquat[index])
    for tag in ("sensor", "size"):
        for section in root.findall(tag):
            root.remove(section)
    return ElementTree.tostring(root, encoding="unicode")


def _place(element: ElementTree.Element, position: np.ndarray, rotation: np.ndarray) -> None:
    for other_form in ("euler", "axisangle", "xyaxes", "zaxis"):
        element.attrib.pop(other_form, None)
    element.attrib.update(pos=_numbers(position), quat=_numbers(rotation))


def export(env: Any) -> dict[str, Any]:
    """The scene, its present state and its controllers' memory."""
    robot, data = env.robots[0], env.sim.data._data
    return {
        "xml": _physics_xml(env),
        "qpos": data.qpos,
        "qvel": data.qvel,
        "qacc_warmstart": data.qacc_warmstart,
        "goal_rotation": robot.controller.goal_ori,
        "rest_joints": robot.controller.initial_joint,
        "finger_command": robot.gripper.current_action,
    }
