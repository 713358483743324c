<!-- A body on one springy leg, in a plane. pogo.py makes a task of it. -->
<mujoco model="pogo">
  <option timestep="0.004" integrator="implicitfast"/>
  <asset>
    <texture type="skybox" builtin="gradient" rgb1="1 1 1" rgb2="0.7 0.8 0.9" width="32" height="32"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.8 0.8 0.8" rgb2="0.6 0.6 0.6" width="64" height="64"/>
    <material name="floor" texture="tiles" texuniform="true"/>
  </asset>
  <worldbody>
    <light directional="true" dir="0.2 0.5 -1"/>
    <geom type="plane" size="0 0 1" material="floor"/>
    <body name="torso" pos="0 0 0.75">
      <camera name="side" mode="trackcom" pos="0 -2.5 0.3" xyaxes="1 0 0 0 0.2 1"/>
      <joint name="x" type="slide" axis="1 0 0"/>
      <joint name="z" type="slide" axis="0 0 1"/>
      <joint name="pitch" axis="0 1 0"/>
      <geom type="capsule" fromto="-0.3 0 0 0.3 0 0" size="0.07" mass="6" rgba="0 0.45 0.7 1"/>
      <body name="thigh">
        <joint name="hip" axis="0 1 0" range="-50 50" damping="0.5" armature="0.02"/>
        <geom type="capsule" fromto="0 0 0 0 0 -0.35" size="0.035" mass="0.6" contype="0" conaffinity="0"/>
        <body name="shin" pos="0 0 -0.35">
          <joint name="spring" type="slide" axis="0 0 1" range="-0.05 0.25" stiffness="900" damping="8"/>
          <geom type="capsule" fromto="0 0 0 0 0 -0.35" size="0.025" mass="0.4" rgba="0.9 0.6 0 1"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="hip" gear="20" ctrlrange="-1 1"/>
    <motor joint="spring" gear="100" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
