<mujoco model="reach">
  <option timestep="0.005" integrator="implicitfast"/>
  <default>
    <joint axis="0 0 1" damping="0.5" armature="0.02"/>
    <geom type="capsule" size="0.02" rgba="0.15 0.3 0.9 1" contype="0" conaffinity="0"/>
    <position kp="30" kv="1"/>
  </default>
  <worldbody>
    <camera name="top" pos="0.1 0 1.1"/>
    <body name="target" mocap="true">
      <geom type="sphere" size="0.03" rgba="0.15 0.7 0.25 1"/>
    </body>
    <body name="upper_arm">
      <joint name="shoulder"/>
      <geom fromto="0 0 0 0.2 0 0"/>
      <body name="forearm" pos="0.2 0 0">
        <joint name="elbow"/>
        <geom fromto="0 0 0 0.2 0 0"/>
        <site name="tip" pos="0.2 0 0"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position name="shoulder" joint="shoulder"/>
    <position name="elbow" joint="elbow"/>
  </actuator>
</mujoco>
