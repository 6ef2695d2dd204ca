<mujoco model="grasp">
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
    <default class="hand">
      <velocity kv="300" forcerange="-50 50"/>
    </default>
    <default class="finger">
      <joint type="slide" damping="12" armature="0.2"/>
      <geom rgba="0.15 0.3 0.9 1" mass="0"/>
      <!-- The activation is the commanded closure. At 1 it pulls a finger 0.04 m inwards. -->
      <general dyntype="filterexact" dynprm="0.06" gainprm="16" biastype="affine" biasprm="0 -400 0" ctrlrange="0 1"/>
      <default class="tip">
        <!-- Torsional friction stops the block from swinging between two points. -->
        <geom size="0.008" mass="0.05" condim="4" friction="1 0.01" conaffinity="1"/>
      </default>
    </default>
    <default class="corner">
      <geom size="0.002" mass="0" friction="0.6" group="3" contype="2"/>
    </default>
  </default>
  <worldbody>
    <light directional="true" dir="0.3 0.5 -1" diffuse="0.4 0.4 0.4" specular="0 0 0" castshadow="false"/>
    <camera name="front" pos="0 -0.52 0.42" xyaxes="1 0 0 0 0.57 0.82" fovy="45"/>
    <camera name="corner" pos="0.36 -0.36 0.42" xyaxes="1 1 0 -0.4 0.4 0.82" fovy="45"/>
    <geom name="table" type="plane" size="4 4 8" rgba="0.82 0.8 0.74 1" friction="0.6" conaffinity="2"/>
    <body name="goal" mocap="true" pos="0.15 0 0">
      <geom type="cylinder" size="0.035 0.001" rgba="0.15 0.7 0.25 1"/>
    </body>
    <!-- The hand's origin is midway between the fingertips. -->
    <body name="hand" gravcomp="1">
      <joint name="hand_x" type="slide" axis="1 0 0"/>
      <joint name="hand_y" type="slide" axis="0 1 0"/>
      <joint name="hand_z" type="slide" axis="0 0 1" range="0.01 2" solreflimit="0.01 1"/>
      <geom type="box" pos="0 0 0.07" size="0.056 0.01 0.006" mass="1.9" rgba="0.3 0.35 0.5 1"/>
      <body name="left" pos="-0.05 0 0" gravcomp="1" childclass="finger">
        <joint name="left" axis="1 0 0"/>
        <geom name="left_tip" class="tip"/>
        <geom type="capsule" fromto="0 0 0 0 0 0.065" size="0.006"/>
      </body>
      <body name="right" pos="0.05 0 0" gravcomp="1" childclass="finger">
        <joint name="right" axis="-1 0 0"/>
        <geom name="right_tip" class="tip"/>
        <geom type="capsule" fromto="0 0 0 0 0 0.065" size="0.006"/>
      </body>
    </body>
    <body name="block" pos="0 0 0.02">
      <freejoint name="block"/>
      <geom name="block" type="box" size="0.02 0.02 0.02" density="800" rgba="0.9 0.2 0.15 1" contype="1"/>
      <geom name="corner0" class="corner" pos="-0.018 -0.018 -0.018"/>
      <geom name="corner1" class="corner" pos="-0.018 -0.018 0.018"/>
      <geom name="corner2" class="corner" pos="-0.018 0.018 -0.018"/>
      <geom name="corner3" class="corner" pos="-0.018 0.018 0.018"/>
      <geom name="corner4" class="corner" pos="0.018 -0.018 -0.018"/>
      <geom name="corner5" class="corner" pos="0.018 -0.018 0.018"/>
      <geom name="corner6" class="corner" pos="0.018 0.018 -0.018"/>
      <geom name="corner7" class="corner" pos="0.018 0.018 0.018"/>
    </body>
  </worldbody>
  <actuator>
    <velocity name="hand_x" joint="hand_x" class="hand"/>
    <velocity name="hand_y" joint="hand_y" class="hand"/>
    <velocity name="hand_z" joint="hand_z" class="hand"/>
    <general name="left" joint="left" class="finger"/>
    <general name="right" joint="right" class="finger"/>
  </actuator>
</mujoco>
