<mujoco model="push">
  <!-- A block stands on small spheres inside its corners. MJX and C MuJoCo choose the points
       of a plane-box contact differently, and those of a plane-sphere contact alike. -->
  <option timestep="0.005" iterations="20" ls_iterations="10">
    <!-- With a warm start, a block at rest moves by up to 0.3 mm on MJX, and not on C. -->
    <flag warmstart="disable"/>
  </option>
  <visual>
    <headlight ambient="0.45 0.45 0.45" diffuse="0.3 0.3 0.3" specular="0 0 0"/>
    <quality offsamples="0" numslices="16" numstacks="8" numquads="1"/>
  </visual>
  <statistic extent="1"/>
  <default>
    <geom contype="0" conaffinity="0" solref="0.01 1" solimp="0.95 0.99 0.001"/>
    <!-- The servo's time constant is mass over kv: 7 ms of a 100 ms step. -->
    <velocity kv="300" forcerange="-40 40"/>
    <default class="corner">
      <geom size="0.002" mass="0" friction="0.01" group="3" contype="2"/>
    </default>
  </default>
  <worldbody>
    <light directional="true" dir="0.3 0.5 -1" diffuse="0.4 0.4 0.4" specular="0 0 0" castshadow="false"/>
    <camera name="front" pos="0 -0.52 0.52" xyaxes="1 0 0 0 0.72 0.69" fovy="45"/>
    <camera name="top" pos="0 0 0.8" fovy="45"/>
    <!-- A pair takes the larger friction, so the table's decides how the block slides. -->
    <geom name="table" type="plane" size="2 2 4" rgba="0.82 0.8 0.74 1" friction="0.5" conaffinity="2"/>
    <body name="goal" mocap="true" pos="0.2 0 0">
      <geom type="cylinder" size="0.04 0.001" rgba="0.15 0.7 0.25 1"/>
    </body>
    <body name="pusher" pos="0 0 0.02">
      <joint name="pusher_x" type="slide" axis="1 0 0"/>
      <joint name="pusher_y" type="slide" axis="0 1 0"/>
      <geom name="tip" size="0.015" mass="2" friction="1" rgba="0.15 0.3 0.9 1" conaffinity="1"/>
      <geom type="capsule" fromto="0 0 0 0 0 0.1" size="0.009" mass="0" rgba="0.15 0.3 0.9 1"/>
    </body>
    <body name="block" pos="0.1 0 0.02">
      <freejoint name="block"/>
      <geom name="block" type="box" size="0.035 0.035 0.02" density="800" rgba="0.9 0.2 0.15 1" contype="1"/>
      <geom name="corner0" class="corner" pos="-0.033 -0.033 -0.018"/>
      <geom name="corner1" class="corner" pos="-0.033 0.033 -0.018"/>
      <geom name="corner2" class="corner" pos="0.033 -0.033 -0.018"/>
      <geom name="corner3" class="corner" pos="0.033 0.033 -0.018"/>
    </body>
  </worldbody>
  <actuator>
    <velocity name="pusher_x" joint="pusher_x"/>
    <velocity name="pusher_y" joint="pusher_y"/>
  </actuator>
</mujoco>
